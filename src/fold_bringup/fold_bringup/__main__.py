from fold_bringup.cli import main

main()
