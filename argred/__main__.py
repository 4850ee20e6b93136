from argred.cli import main

raise SystemExit(main())
