"""What every layer uses: exceptions, checks of users' input, scalar types, and other libraries' arrays."""
