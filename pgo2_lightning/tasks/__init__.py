"""Environments, with their logs, starts and reference scores."""
