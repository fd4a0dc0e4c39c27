"""What operators watch: health, Prometheus metrics and logs."""
