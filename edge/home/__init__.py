"""The strategy for a request that comes with a house, and the guard on every call that leaves for one."""
