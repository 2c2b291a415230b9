"""Drop-in modules with another library's signatures: `torch_scatter`, `torch` and `scipy`.

Import the one that you need. Each imports only its own library.
"""
