"""Problems with several unknowns at a node, such as elasticity. `system.System` says how one is coarsened."""
