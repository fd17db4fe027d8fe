"""A large batch against an emulated quota."""
