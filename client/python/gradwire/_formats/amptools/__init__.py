"""Configurations of AmpTools, and the amplitudes that GlueX uses in them."""
