"""What images say of where their cameras stood."""
