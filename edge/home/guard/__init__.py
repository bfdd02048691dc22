"""Lets a call that opens a way in leave only if the user said exactly that, or said yes to it."""
