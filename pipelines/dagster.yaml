telemetry:
  enabled: false
nux:
  enabled: false
python_logs:
  managed_python_loggers: [phytoset]
  python_log_level: INFO
