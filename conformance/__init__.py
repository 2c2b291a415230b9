"""What segarray promises, checked against one reference on every array library and device present."""
