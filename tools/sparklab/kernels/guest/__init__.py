"""What runs inside a guest, as root."""
