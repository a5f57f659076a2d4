"""Load tests: one stage alone over its real sockets, or the gateway by either port."""
