"""What an answer is: weighted nodes and closed forms, with moments, CDFs, draws and errors."""
