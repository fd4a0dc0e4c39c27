from tinyship_device.cli import main

main()
