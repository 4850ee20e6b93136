"""Reading the text files and tables that users write, and writing files safely."""
