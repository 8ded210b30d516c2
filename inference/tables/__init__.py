"""The one reader of users' tables: a lecture's data, the new rows of a prediction, and draws."""
