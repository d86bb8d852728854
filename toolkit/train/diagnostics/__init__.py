"""Checks and measurements that help to debug training, and do not change it."""
