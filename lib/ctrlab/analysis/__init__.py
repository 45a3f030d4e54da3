"""What is in a log (`profiling`), and what each choice costs (`pricing`). Both pass over a whole store."""
