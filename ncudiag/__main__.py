from ncudiag.cli.main import main

main()
