"""Images for models: ids, photos, regions and the detector."""
