"""The proxies that connect an agent's sandbox to its model and to the public network."""
