"""Network addresses as people type them."""

import ipaddress

MDNS_REMEDY = "a .local name needs mDNS, so install libnss-mdns and avahi-daemon, or give the broker's IP address"


def is_mdns_name(host: str) -> bool:
    return host.lower().rstrip(".").endswith(".local")


def bracketed(address: str) -> str:
    """An IPv6 address without its brackets gets them, so that its last group is not read as a port."""
    try:
        return f"[{ipaddress.IPv6Address(address)}]"
    except ValueError:
        return address
