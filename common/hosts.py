"""Network addresses as people type them."""

import ipaddress


def bracketed(address: str) -> str:
    """An IPv6 address without its brackets gets them, so that its last group is not read as a port."""
    try:
        return f"[{ipaddress.IPv6Address(address)}]"
    except ValueError:
        return address
