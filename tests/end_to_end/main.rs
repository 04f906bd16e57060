//! The product as its users meet it: whole models, the examples, and code that others wrote.
