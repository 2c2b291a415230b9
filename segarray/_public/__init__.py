"""The public functions: docstrings, argument checks and result dtypes. No array library is named here."""
