"""Folders of images: plain ones, and public data sets as they are downloaded."""
