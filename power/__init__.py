"""Meters, temperatures and the energy ledger."""
