"""The policy and executor nodes. They convert messages and call the logic one level up."""
