"""A package, so that the one of this name which mmsegmentation installs does not hide it."""
