"""Decoding images and depth, in every encoding and transport."""
