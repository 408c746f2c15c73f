"""The amplitude-serialization format of three-body models."""
