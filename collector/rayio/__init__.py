"""What Ray gives us: its session folder, its dashboard, its events and its export files."""
