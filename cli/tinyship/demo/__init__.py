"""`tinyship demo`: a real server and real agents, taken through the life of one model."""
