from tinyship.main import main

main()
