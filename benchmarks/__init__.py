"""Our callbacks beside Ray's. `docs/performance.md` has the figures and the method."""
