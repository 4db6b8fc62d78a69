from hotplug.cli import main

main()
