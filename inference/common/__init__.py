"""What every other part uses: errors, limits, array types, DataTree helpers and local workers."""
