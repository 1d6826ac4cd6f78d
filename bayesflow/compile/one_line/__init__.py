"""A one-line `test` as ordinary models.

`templates` holds the models, `kinds` fills them in from the test and its data, and `expand` makes a study of them.
"""
