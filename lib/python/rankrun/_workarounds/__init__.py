"""Workarounds for other programs, and every use of their private names.

Each says which versions need it. On a torch outside _TESTED_TORCH, a private name is used only once a small check has
shown that it still behaves. If not, rankrun takes a public route, skips an optimisation, or says what it cannot do.
`import rankrun` loads most of these modules, so those import anything heavy only where it is used.
"""
