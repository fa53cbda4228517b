"""Implicit factors, which store no dense table."""
