"""`foldbot distill`: online DAgger from the teacher, with every frame rendered on the GPU."""
