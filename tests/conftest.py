"""pytest puts this folder on the import path, so that the tests below it can share `harness`."""
