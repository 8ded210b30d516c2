from answerkey.cli import main

main()
