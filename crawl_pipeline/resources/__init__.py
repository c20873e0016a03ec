"""What Dagster gives to the assets, the sensor and the schedules: the study and its store."""
