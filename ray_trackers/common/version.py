"""The package's version. It rises with each release in `CHANGELOG.md`."""

VERSION = "0.2.0"
