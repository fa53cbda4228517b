"""The public queries. Each is written once, on the primitives of `nfg.engines.base.Engine`."""
