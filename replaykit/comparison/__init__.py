"""`compare`: statistics, tables and figures from the logs of any library."""
