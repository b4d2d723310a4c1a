"""Turns a head in a photo by a warp that a fitted whole-head template constrains."""
