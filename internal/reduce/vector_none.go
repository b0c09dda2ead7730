package reduce

func instructionSets() []instructionSet { return nil }
