"""Meters, the energy ledger, the board's health, and the governor."""
