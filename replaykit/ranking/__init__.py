"""Benchmark suites of replay methods: their leaderboards, and tuning on equal budgets."""
